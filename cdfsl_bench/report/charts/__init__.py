"""The charts of a table, which the pages and the PDF files share."""
