"""Step 1 of the CLEVR case of He and Toyoizumi: from pixels to partitions."""
