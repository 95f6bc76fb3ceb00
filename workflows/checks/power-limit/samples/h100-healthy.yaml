hardware: hgx-h100-ib
status: pass
values: { power_limit: { gpu0: 700, gpu7: 700 } }
