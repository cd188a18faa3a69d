"""What a server has acknowledged, in a database, until it is in the log's files."""
