"""Tables whose log says which Parquet files, rows and columns count: Delta and Iceberg."""
