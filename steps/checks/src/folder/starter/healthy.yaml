# What healthy.txt must give. Replace that file with what run.sh really prints on one of your nodes.
status: pass
values: { METRIC_NAME: { gpu0: 1980, gpu3: 1980 } }
