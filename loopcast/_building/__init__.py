"""From a logical program to machine code: back ends, the disk cache and threads."""
