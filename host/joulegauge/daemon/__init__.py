"""The daemon, which reads emonTx meters and serves their energy."""
