"""Each op as a loop nest, and which elements it reads and writes."""
