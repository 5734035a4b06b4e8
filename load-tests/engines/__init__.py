"""BlockX and its peers. Each module runs a workload in the way that is idiomatic for its engine."""
