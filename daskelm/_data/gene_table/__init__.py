"""The names of human and mouse genes. scripts/build_gene_table.py builds the table, and NOTICE credits its sources."""
