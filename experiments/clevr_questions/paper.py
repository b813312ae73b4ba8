"""The questions, figures and sizes of He and Toyoizumi."""

from pij.clevr import Question

# Nats from position, colour, material and else, where 0 is under 0.001; and the accuracy in %.
TABLE_1 = {
    "green metal": (0, 0.345, 0.686, 0, 99.3),
    "left rubber": (0.56, 0, 0.688, 0.01, 97.0),
    "small yellow": (0, 0.343, 0, 0.70, 99.2),
    "red cube": (0, 0.381, 0, 0.89, 95.8),
    "right cylinder": (0.59, 0, 0, 0.88, 94.8),
    "large sphere": (0, 0, 0, 0.31, 99.4),
}
TABLE_5 = {
    "green metal": (0, 0, 0, 0.201, 99.6),
    "left rubber": (0, 0, 0, 0.330, 99.1),
    "small yellow": (0, 0, 0, 0.193, 99.5),
    "red cube": (0, 0, 0, 0.249, 99.3),
    "right cylinder": (0, 0, 0, 0.270, 98.2),
    "large sphere": (0, 0, 0, 0.244, 99.9),
}
TABLE_6 = {
    "green metal": (0, 0.388, 0.575, 0, 99.4),
    "left rubber": (0.528, 0, 0.615, 0, 99.1),
    "small yellow": (0, 0.362, 0, 0.574, 99.8),
    "red cube": (0, 0.301, 0, 0.581, 97.5),
    "right cylinder": (0.515, 0, 0, 0.772, 94.8),
    "large sphere": (0, 0, 0, 0.443, 99.9),
}
CONCEPTS = {"small yellow": 0.662, "red cube": 0.432, "right cylinder": 0.408}
AND = {words: Question(words) for words in TABLE_1}
XOR = {words: Question(words, xor=True) for words in TABLE_6}
SCANNED_GAMMAS = (0.0, 1e-3, 1e-2, 2e-2, 4e-2, 0.1, 0.2, 0.5, 0.8, 1.0, 1.2, 2.0)
# For each partition, the hidden layers of its encoder and the bits of its code.
TABLE_4 = dict.fromkeys(["position", "colour", "material"], ((16, 16), 8)) | {
    "else": ((32, 32), 16)
}
FOR_OBJECTS, FOR_PICTURES, OBJECTS = (32, 16, 8), (5,), 10
