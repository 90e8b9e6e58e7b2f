"""Topological order."""

import heapq

from onnxfit.graph.node import Graph, Node


def sort_nodes(graph: Graph) -> tuple[list[Node], list[Node]]:
    """The graph's nodes in a runnable order that moves as few as it can, and those that a cycle holds back."""
    position = {node: index for index, node in enumerate(graph.nodes)}
    waiting = [0] * len(position)
    followers: list[list[int]] = [[] for _ in position]
    for node, index in position.items():
        for inner in node.nested() if node.subgraphs else (node,):
            for value in inner.inputs:
                if value.producer is not None and value.producer in position:
                    waiting[index] += 1
                    followers[position[value.producer]].append(index)
    ready = [index for index, count in enumerate(waiting) if not count]
    ordered = []
    while ready:
        index = heapq.heappop(ready)
        ordered.append(graph.nodes[index])
        for follower in followers[index]:
            waiting[follower] -= 1
            if not waiting[follower]:
                heapq.heappush(ready, follower)
    return ordered, [node for node, index in position.items() if waiting[index]]
