"""`%%pipeinstr`, for Jupyter and IPython. Only `%load_ext pipeinstr` imports it."""
