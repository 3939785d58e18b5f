"""What enforcement costs, and how much memory it leaves open. docs/cost.md has the method."""
