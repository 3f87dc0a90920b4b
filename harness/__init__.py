"""What the tests, the benchmark and the demo share: installers, a scripted far end, a host."""
