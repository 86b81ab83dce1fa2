"""Whether what stimloop states is true, on subjects that each break an assumption of its models."""
