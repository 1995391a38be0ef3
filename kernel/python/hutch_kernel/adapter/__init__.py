"""A context whose cells run in an installed Jupyter kernel. Only such a context imports this package's modules."""
