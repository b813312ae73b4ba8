"""Section 5.1 and Figures 3 to 5 of He and Toyoizumi, on all of MNIST."""
