# All GPUs agree, so only the fixed threshold finds them.
hardware: hgx-h100-ib
status: fail
blames: [gpu0, gpu1, gpu2, gpu3, gpu4, gpu5, gpu6, gpu7]
says: [below the threshold of 560 W]
