"""Features of (source, output) pairs, shared by the Gibbs policy and the reward model."""
