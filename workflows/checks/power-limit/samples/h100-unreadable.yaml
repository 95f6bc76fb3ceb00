hardware: hgx-h100-ib
status: error
blames: []
says: ["`[Unknown Error]` is not a number"]
