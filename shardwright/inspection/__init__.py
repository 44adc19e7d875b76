"""Other people's TFRecords: finding them, inferring their schema and explaining them."""
