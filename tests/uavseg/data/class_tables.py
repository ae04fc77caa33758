"""The same three classes, defined by color, by id and by both."""

COLOR_TABLE = "name,r,g,b\nsoil,10,20,30\nroof,200,0,0\ncar,0,0,200\n"
ID_TABLE = "name,id\nsoil,0\nroof,1\ncar,2\n"
COLOR_AND_ID_TABLE = "name,color,id\nsoil,#0A141E,0\nroof,#c80000,1\ncar,0000c8,2\n"
