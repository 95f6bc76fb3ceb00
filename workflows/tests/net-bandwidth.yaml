# yaml-language-server: $schema=../../schemas/test.json
test: 1
scenarios:
  healthy:
    cluster: gb200-pair
    inputs: { tools_image: "registry.example/perftest-efa:1" }
    status: pass
    findings: []
  a slow switch is named:
    cluster: h100-leaves
    faults: [{ kind: slow_switch, switch: leaf-1, factor: 0.5 }]
    status: fail
    findings: [{ switch: leaf-1 }]
