"""Plain frozen data: graphs, interval tables, options and plans."""
