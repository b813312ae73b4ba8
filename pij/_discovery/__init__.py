"""What a code stands for, in the words of a table's columns."""
