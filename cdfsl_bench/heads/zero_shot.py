"""Zero-shot classification (Radford et al., 2021): a query belongs to the class whose name it is nearest to."""

from cdfsl_bench.heads.head import Head

HEAD = Head("zero-shot", names_only=True)
