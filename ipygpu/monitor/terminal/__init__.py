"""`ipygpu watch`: the readings in a terminal.

`feed` joins the sampler, the notebooks' `names` and the log. `layout` fits a sample to a window, `live` keeps it on the
`screen`, and `command` chooses between that, one reading and JSON.
"""
