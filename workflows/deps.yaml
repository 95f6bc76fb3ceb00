# yaml-language-server: $schema=../schemas/workflow.json
flow: 1
name: deps
description: Check the device plugins, operators, CRDs and permissions that GPU work needs.

include: [parts/deps.yaml]
