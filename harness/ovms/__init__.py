"""Models and measurements that the OVMS tests and benchmark share."""
