"""The parts of benches/versus-kafka."""
