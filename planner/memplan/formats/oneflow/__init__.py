"""OneFlow Plans: the layouts of 0.9, 1.0 and 2018, as text or binary."""
