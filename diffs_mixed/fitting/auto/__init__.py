"""What "auto" decides, a file for each option: its evidence, its threshold and its remedy."""
