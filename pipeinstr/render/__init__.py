"""Rows to tables, and tables to text and files."""
