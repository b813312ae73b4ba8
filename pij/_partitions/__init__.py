"""Knowledge, and the kinds of partition that it holds (He and Toyoizumi 2023, Sec. 4.2)."""
