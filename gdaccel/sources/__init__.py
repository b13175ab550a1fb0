"""Where rows come from: memory, Dask, shards and tables. A source offers passes over its blocks."""
