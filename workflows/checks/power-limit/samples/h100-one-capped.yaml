# 650 W is above the fixed threshold, so only the comparison with peers finds it.
hardware: hgx-h100-ib
status: fail
blames: [gpu5]
values: { power_limit: { gpu5: 650 } }
