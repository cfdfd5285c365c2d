"""Starting and reaching clusters: local, job queues, allocations and TLS."""
