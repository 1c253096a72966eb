"""Manual mode: compares two dumps written by FLAGS_save_static_runtime_data. Imports no Paddle."""
