"""The scanpath policy of Chen, Jiang and Zhao, "Predicting Human Scanpaths in Visual Question Answering".

Equation and figure numbers in this package refer to that paper (CVPR 2021):
https://openaccess.thecvf.com/content/CVPR2021/html/Chen_Predicting_Human_Scanpaths_in_Visual_Question_Answering_CVPR_2021_paper.html
"""
