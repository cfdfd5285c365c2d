"""Labels: from their files to class numbers."""
