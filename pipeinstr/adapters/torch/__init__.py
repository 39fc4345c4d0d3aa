"""torch: its modules' calls and methods, and how they are used."""
