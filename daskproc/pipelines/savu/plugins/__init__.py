"""The entries of the table: a function for each of Savu's full-field plugins."""
