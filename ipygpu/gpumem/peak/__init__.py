"""What filled a GPU at its peak.

`roles` says what each allocation in an allocator's history was for, and `replay` finds the peak, which is a
`model.Peak`. `advice` says how to lower it, and `views` and `chart` show it.
"""
