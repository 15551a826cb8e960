"""One reader for each result format. Each converts its format to Google Benchmark's rows."""
