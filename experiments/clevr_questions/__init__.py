"""Step 2 of the CLEVR case of He and Toyoizumi: multiple-choice questions."""
