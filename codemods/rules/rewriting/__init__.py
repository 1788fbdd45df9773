"""LibCST transforms on one expression or statement. They take code or `ast` nodes, and give code or edits."""
