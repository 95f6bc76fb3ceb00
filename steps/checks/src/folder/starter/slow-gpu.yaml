# What slow-gpu.txt must give.
status: fail
blames: [gpu2]
values: { METRIC_NAME: { gpu2: 1590 } }
