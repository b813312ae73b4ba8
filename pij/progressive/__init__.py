"""Progressive interpretation (He and Toyoizumi, Secs. 3 and 4)."""
