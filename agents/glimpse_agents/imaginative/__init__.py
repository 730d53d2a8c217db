"""The agent of Rangrej and Clark, "Visual Attention in Imaginative Agents" (2021).

Equation, figure and section numbers in this package refer to that paper: https://arxiv.org/abs/2104.00177
"""
