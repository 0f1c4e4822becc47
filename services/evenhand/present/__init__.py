"""Times, amounts, labels and CSV as people type and read them, for the command line and the console alike."""
