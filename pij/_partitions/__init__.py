"""Knowledge, and the kinds of partition that it holds (He and Toyoizumi, Sec. 4.2)."""
