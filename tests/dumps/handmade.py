"""Writes dumps by hand, for what only a CINN build of 2024 could write: clusters and fusion groups."""

import struct

import numpy as np

CODES = {"bool": 0, "int32": 2, "int64": 3, "float16": 4, "float32": 5, "float64": 6, "uint16": 22}


def varint(number):
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + varint(number >> 7)


def tensor_bytes(array, lod=()):
    descriptor = bytes([0x08, CODES[array.dtype.name]]) + b"".join(b"\x10" + varint(n) for n in array.shape)
    levels = b"".join(struct.pack(f"<Q{len(level)}Q", 8 * len(level), *level) for level in lod)
    head = struct.pack("<IQ", 0, len(lod)) + levels + struct.pack("<Ii", 0, len(descriptor))
    return head + descriptor + array.tobytes()


def write(root, files):
    """Write a dump's files. A string is a text file, and a number stands for a small float32 tensor."""
    for name, content in files.items():
        if isinstance(content, str):
            path = root / name
            data = content.encode()
        else:
            array = np.full((2, 3), content, np.float32) if isinstance(content, int | float) else content
            path = root / "saved_tensors" / name
            data = array if isinstance(array, bytes) else tensor_bytes(array)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    return root


# x -> [scale -> a -> exp -> b | relu -> y] -> matmul -> z -> [tanh -> w]; `|` separates two fusion groups.
BASE = {
    "feed-output-x": 1,
    "scale-input-x": 1,
    "scale-output-a": 2,
    "exp-input-a": 2,
    "exp-output-b": 3,
    "relu-input-b": 3,
    "relu-output-y": 4,
    "matmul-input-y": 4,
    "matmul-output-z": 5,
    "tanh-input-z": 5,
    "tanh-output-w": 6,
}
SUBGRAPH = """nodes: \n\
node_1 : [y, var]
node_2 : [relu, op]
node_3 : [x, var]
node_4 : [scale, op]
node_5 : [a, var]
node_6 : [exp, op]
node_7 : [b, var]
edges: \n\
node_2 -> node_1
node_3 -> node_4
node_4 -> node_5
node_5 -> node_6
node_6 -> node_7
node_7 -> node_2
"""
DOT = r"""digraph G {
   subgraph cluster_0 {
      label="group_0(size=2)"
      color="grey"
      node_0[label="scale_0" shape="Mrecord" color="#8EABFF" style="filled"]
      node_1[label="x\n[2x3]\nfloat32" color="#FFDC85" style="filled"]
      node_2[label="var_1\n[2x3]\nfloat32" color="#FFDC85" style="filled"]
      node_3[label="exp_1/1" shape="Mrecord" color="#8EABFF" style="filled"]
      node_4[label="var_2\n[2x3]\nfloat32" color="#FFDC85" style="filled"]
   }
   subgraph cluster_1 {
      label="group_1(size=1)"
      node_5[label="max_2" shape="Mrecord" color="#8EABFF" style="filled"]
      node_6[label="var_3\n[2x3]\nfloat32" peripheries="2" color="#43CD80" style="filled"]
   }
   node_1->node_0
   node_0->node_2
   node_2->node_3
   node_3->node_4
   node_4->node_5
   node_5->node_6
} // end G
"""
LAST_PASS = "cinn_pass/fusion_groups_7/pass_10_FusionMergePass_after"
GRAPHS = {
    "cluster_0/cluster_inputs.txt": "(x, )",
    "cluster_0/cluster_outputs.txt": "(y, )",
    "cluster_0/cluster_intervals.txt": "(b, a, )",
    "cluster_0/graph_compilation_key.txt": "94211530012352",
    "cluster_0/subgraph.txt": SUBGRAPH,
    "cluster_1/cluster_inputs.txt": "(z, )",
    "cluster_1/cluster_outputs.txt": "(w, )",
    "paddle2cinn_varmap/paddle2cinn_varmap.txt": "graph_compilation_key:94211530012352\ny:stale\n"
    "graph_compilation_key:94211530012352\nx:x\na:var_1\nb:var_2\ny:var_3\n",
    "cinn_pass/fusion_groups_0/pass_1_Other_after.dot": DOT.replace("var_", "other_"),
    "cinn_pass/fusion_groups_7/pass_9_OpFusionPass_after.dot": "digraph G {\n} // end G",
    f"{LAST_PASS}.dot": DOT,
    f"{LAST_PASS}.txt": "Group 0 {\n}\n",
}


def compiled(x=1, b=None, y=4, z=5, w=6):
    """Return the candidate's files for BASE.

    `b` passes between the two groups, and is dumped only if given.
    """
    op = "cinn_instruction_run"
    between = {} if b is None else {f"{op}-output-b": b, f"{op}-input-b": b}
    first = {"feed-output-x": x, f"{op}-input-x": x, **between, f"{op}-output-y": y}
    rest = {"matmul-input-y": y, "matmul-output-z": z, f"{op}-input-z": z, f"{op}-output-w": w}
    return {**first, **rest, **GRAPHS}
