"""An analysed capture as a sentence, a page, a timeline and JSON."""
