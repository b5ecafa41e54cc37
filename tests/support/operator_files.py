"""Small files in the formats of the operator tools, with made-up figures."""

from pathlib import Path

from shardctl.durations.formats import InputFile

PADDLE = """\
copied from a web page

# new name (old name)
- op : add (elementwise_add)
  backward : add_grad (elementwise_add_grad), add_double_grad (elementwise_add_grad_grad)
  inputs :
    {x : X, y : Y}
- op : add_n (sum)
- op : sum (reduce_sum)
  backward : sum_grad (reduce_sum_grad)
- op : relu
"""
OPPERF = """\
# Results

| Operator | Avg Forward Time (ms) | Avg. Backward Time (ms) | Max Mem Usage (Bytes) | Inputs |
| :---: | :---: | :---: | :---: | :--- |
| exp | 1.5 | 2.25 | 4194.3042 | {'data': (1024, 1024)} |
| argmax | 0.5 | --- | 0.004 | {'data': (10, 10), 'axis': 0} |
"""
NSYS_TEXT = """\
 ** CUDA GPU Kernel Summary (cuda_gpu_kern_sum):

 Time (%)  Total Time (ns)  Instances  Avg (ns)  Med (ns)  Min (ns)  Max (ns)  StdDev (ns)  Name
 --------  ---------------  ---------  --------  --------  --------  --------  -----------  ----
     75.0            9,000          3   3,000.0   3,000.0     2,000     4,000      816.5  gemm<a, b>
     25.0            3,000         10     300.0     300.0       100       500         10.0  fill
"""
NSYS_CSV = """\
Time(%),Total Time (ns),Instances,Average,Minimum,Maximum,Name
75.0,9000,3,3000.0,2000,4000,"gemm<a, b>"
25.0,3000,10,300.0,100,500,fill
"""


def source_of(content, warn=lambda message: None):
    data = content if isinstance(content, bytes) else content.encode()
    return InputFile(Path("given"), data, warn)
