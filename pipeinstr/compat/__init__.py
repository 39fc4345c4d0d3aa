"""PaddleX's extras, which change what the program does because the user asks: repeats and the read cache."""
